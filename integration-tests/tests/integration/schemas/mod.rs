//! A migration between two systems, judged by what the application's statements do on both sides.
