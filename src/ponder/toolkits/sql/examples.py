"""Queries to show before the tables. Without them, a small model joins every table that it sees."""

DIALECTS = ("sqlite", "postgres", "mysql", "duckdb")  # those that have LIMIT

EXAMPLES = """\
Write the shortest query, from as few tables as will do. For example:
Which books cost over 20? SELECT title FROM book WHERE price > 20
How many authors are from Peru? SELECT COUNT(*) FROM author WHERE country = 'Peru'
How many different genres are there? SELECT COUNT(DISTINCT genre) FROM book
Which titles contain "war"? SELECT title FROM book WHERE title LIKE '%war%'
How many books are in each genre? SELECT genre, COUNT(*) FROM book GROUP BY genre
Which book is the longest? SELECT title FROM book ORDER BY pages DESC LIMIT 1
Which genre is the most common? SELECT genre FROM book GROUP BY genre ORDER BY COUNT(*) DESC LIMIT 1
Who wrote over 3 books? SELECT author.name FROM author JOIN book ON book.author_id = author.id \
GROUP BY author.id HAVING COUNT(*) > 3
Who wrote no book? SELECT name FROM author WHERE id NOT IN (SELECT author_id FROM book)"""
