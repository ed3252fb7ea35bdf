"""The audits. None imports another."""
