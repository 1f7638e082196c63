"""One benchmark a module, found by name. Each has `measure(run: Run) -> Iterator[Row]`."""
