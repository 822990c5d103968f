"""The Hugging Face Hub client, `push` and `pull`."""
