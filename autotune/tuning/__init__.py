"""What a user does: search, verify and diagnose. The modules here are what those three share."""
