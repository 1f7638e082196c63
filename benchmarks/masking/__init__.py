"""The masking engine by itself: what it finds and how fast (`speed`), mostly on made-up `values` and `texts`."""
