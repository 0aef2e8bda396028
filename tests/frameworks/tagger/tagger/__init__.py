"""Tags words, with all of its code in site-packages."""
