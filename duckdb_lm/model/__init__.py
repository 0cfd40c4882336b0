"""From a state to solved models: columns, contrasts, designs, and fits applied to rows."""
