"""Training decoders that find a marker, from which a DAB picture is composed."""
