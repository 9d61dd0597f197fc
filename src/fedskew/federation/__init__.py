"""The one reader of shifted rows, and the public views of a split."""
