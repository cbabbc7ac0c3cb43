"""Every shard's archive in one Postgres database. Importing a module of this folder needs the extra `postgres`."""
