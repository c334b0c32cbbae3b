"""From images to keyframes, landmarks and loops."""
