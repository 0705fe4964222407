"""What every stage shares: errors, element types, symbolic sizes and the algebra of views."""
