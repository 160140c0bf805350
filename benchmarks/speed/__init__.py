"""What a turn costs in Clawgate, beside a bare relay and other gateways."""
