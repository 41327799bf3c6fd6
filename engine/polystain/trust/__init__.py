"""From the networks' raw signals to verdicts and confidence. Free of torch."""
