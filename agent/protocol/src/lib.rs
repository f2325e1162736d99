//! Messages, framing and the sample codec that the agent and the host share.
