"""`nmtsweep serve`: the champions over HTTP, in LibreTranslate's protocol."""
