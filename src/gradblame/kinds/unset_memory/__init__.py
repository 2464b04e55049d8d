"""unset-memory."""
