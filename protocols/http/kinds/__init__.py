"""What rides on HTTP. Each kind says what its API's requests do, where its answers hold data, and how it refuses."""
