"""The APIs that run over HTTP. Each has an `adapter`, which describes requests, masks responses and words refusals."""
