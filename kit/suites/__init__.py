"""The evaluation suites. Each defines its methods, dataset layouts, scoring, plots and checks of its paper's claims."""
