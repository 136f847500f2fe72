"""The page of `pfp inspect`, which plays episodes. It opens from a file, and `static/` is what the browser runs."""
