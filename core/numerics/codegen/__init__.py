"""Expression graphs to machine code, by way of LLVM. No text of a user's ever reaches it."""
