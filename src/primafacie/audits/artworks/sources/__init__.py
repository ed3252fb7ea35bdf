"""Sources of artwork records, images and scores."""
