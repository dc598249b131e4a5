"""What several test files need. No test file imports from another."""
