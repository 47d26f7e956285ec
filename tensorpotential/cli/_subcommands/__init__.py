"""What the subcommands do. It is imported late, so that --help answers at once."""
