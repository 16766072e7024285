"""The fitting functions, their result, and what needs the data again."""
