"""The report on a period: `summary` adds up its events, and `page` words them in a language of `words.toml`."""
