"""What `make demo` and `make demo-fleet` run."""
