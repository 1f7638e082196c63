"""The masking engine by itself: what it finds (`accuracy`) and how fast (`speed`), on made-up `values` and `texts`."""
