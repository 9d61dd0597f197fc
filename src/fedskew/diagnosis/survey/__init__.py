"""A diagnosis between sites that keep their rows: what is asked, what is sent, and the files for both."""
