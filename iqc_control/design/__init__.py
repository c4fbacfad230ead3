"""Controller design. It only proposes: the ordinary analysis of the closed loop decides."""
