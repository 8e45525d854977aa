"""The backend for real boards, over SSH. A board needs only Docker, and its runs continue if the connection drops."""
