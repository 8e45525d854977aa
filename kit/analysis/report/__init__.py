"""`kit report`: the HTML page, and the plots that apply to any suite."""
