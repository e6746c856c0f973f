"""The evidence on disk: records, objects, locks and indexes."""
