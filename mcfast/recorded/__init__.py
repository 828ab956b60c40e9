"""Episodes as rows of data: learning from them with no model, and producing them."""
