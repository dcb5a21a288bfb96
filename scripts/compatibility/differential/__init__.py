"""The differential test, which sends the same requests to Redis and Ringside.

`templates` defines the syntax of each command, and `grammar` and `arguments` expand a template into a
request. `test_cases` builds sequences of requests, and `sanitize` removes their dependence on timing and
memory. `runner` sends a test case to both servers. Where Redis does not define the exact reply, `canonical`
or `reply_validators` checks it.
"""
