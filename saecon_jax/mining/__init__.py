"""From raw reviews to tables of opinions, a ranking and a report."""
