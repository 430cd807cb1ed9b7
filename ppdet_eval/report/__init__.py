"""Results for people: tables, plots, drawn images and the HTML page."""
