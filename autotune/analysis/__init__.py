"""What searches and diagnoses share: trials, findings and the form of an answer."""
