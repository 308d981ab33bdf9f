//! The worker against a scripted broker and engine.
