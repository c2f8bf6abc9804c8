"""Not a namespace package like the vendor's, so that none of the vendor's modules is found through it."""
