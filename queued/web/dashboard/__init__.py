"""The pages for operators. They are rendered here, and work without scripts."""
