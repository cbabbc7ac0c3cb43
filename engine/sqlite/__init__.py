"""How every SQLite file is opened, written and wiped. Archives and views share this."""
