"""Results as people read them: sheets, notes, published figures, charts and the page."""
