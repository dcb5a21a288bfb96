"""End-to-end tests with job queue, cache and lock libraries."""
