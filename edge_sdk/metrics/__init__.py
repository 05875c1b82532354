"""A plan's named metrics. Each device counts, the counts add up in the sum, and the figures follow from the total."""
