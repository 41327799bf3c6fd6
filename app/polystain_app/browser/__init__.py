"""What a browser needs: the pages, a result's tiles, feedback and blinded ratings."""
