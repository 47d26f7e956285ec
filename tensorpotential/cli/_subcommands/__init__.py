"""What the subcommands do. These modules are imported late, so that --help is quick."""
