//! Throwaway MongoDB servers, and pymongo as their client.
