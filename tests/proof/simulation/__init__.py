"""The real engine, ledger and wire code, on a simulated clock, disk and provider. A seed fixes a history."""
