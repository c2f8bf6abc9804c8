"""Apps that take all they may, at full size. The benchmark times them, and the black-box tests bound their memory."""
