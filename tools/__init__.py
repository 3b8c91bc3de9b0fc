"""Programs for contributors, which write pages of the manual. The wheel leaves them out."""
