"""One module for each group of analyses. Planning imports them all, so they import heavy libraries lazily."""
