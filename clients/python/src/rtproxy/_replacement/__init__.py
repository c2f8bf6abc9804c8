"""`rtproxy.run` puts this folder first on the module path, where it hides the vendor's package."""
