"""Semidefinite programs. Whatever comes from here is a proposal: the certificate's check decides."""
